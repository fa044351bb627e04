"""`compile` and `lower`, and what they give: Executables, their stages, profiles and files."""
