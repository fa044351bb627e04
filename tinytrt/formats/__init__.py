"""Programs in other formats: into the frontend, and for StableHLO also out of it."""
