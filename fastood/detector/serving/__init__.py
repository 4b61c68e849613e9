"""`fastood serve`: a detector over HTTP. Only this folder needs the extra `serve`."""
