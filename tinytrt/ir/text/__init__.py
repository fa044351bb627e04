"""The IR and pass pipelines as text: printing and parsing."""
