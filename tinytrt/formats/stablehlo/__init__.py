"""StableHLO as other tools write and read it. The stage of that name only borrows its ops."""
