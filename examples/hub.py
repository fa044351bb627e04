"""Files from the Hugging Face hub."""

import logging

from huggingface_hub import hf_hub_download


class DownloadError(Exception):
    """Its message is one line, fit to show as it is."""


def download(repository, filename):
    """The path of a cached copy."""
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)  # It would log every retry.
    try:
        return hf_hub_download(repository, filename)
    except Exception as error:  # The hub's client lets its HTTP library's own errors through.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise DownloadError(f"Could not download {repository}/{filename}: {cause}") from error
