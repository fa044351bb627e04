"""What `tinytrt doctor --test` runs: small cases, each checked against NumPy."""
