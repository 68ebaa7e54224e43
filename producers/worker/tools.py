"""A ready tool by which an agent hands its files over."""

from langchain_core.tools import ToolException, tool

from threadlog.producers.worker.context import current_run
from threadlog.schemas.errors import InvalidInput


@tool
def present_files(filepaths: list[str]) -> str:
    """Present finished files to the user. Every file in the output folder must be presented."""
    try:
        return f"Presented {', '.join(current_run().present(*filepaths))}"
    except InvalidInput as error:
        raise ToolException(str(error)) from error


# The model is told of a wrong path, and can try again.
present_files.handle_tool_error = True
