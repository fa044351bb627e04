"""One SSA structure for every stage: sizes, types, ops, text, verification and passes."""
