"""Each suite is a module with `async def run(bench)`."""
