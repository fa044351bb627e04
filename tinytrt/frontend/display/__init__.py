"""What a person sees of a compiled function: its launches, their times, and pictures of both."""
