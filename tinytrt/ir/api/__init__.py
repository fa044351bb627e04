"""The public interface to the IR, which `tinytrt.ir` exports."""
