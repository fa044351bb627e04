"""What compound operations mean, written once on ops for the frontend and every format."""
