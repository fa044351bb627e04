"""Error messages for tools, where no line of the user's is involved."""

from tinytrt.ir.location import caller


def without_source_line(error: Exception) -> str:
    """An error underlines its caller's line, which here is only whatever started the tool."""
    launcher = caller()
    return str(error).replace(f"\n{launcher.underlined()}", "") if launcher else str(error)
