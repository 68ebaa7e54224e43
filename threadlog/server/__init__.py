"""`threadlog serve`: a read-only HTTP API and a web page. It needs the `serve` extra."""
