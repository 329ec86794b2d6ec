"""An MCP server built on the official SDK.

It serves on stdio, or over HTTP if a port is given as an argument.
"""

import sys
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("shop")


@server.tool()
def order(item: str, count: int, book: str) -> str:
    """Write an order into the file `book`."""
    with Path(book).open("a", encoding="utf-8") as orders:
        orders.write(f"{count} {item}\n")
    return f"Ordered {count} {item}."


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run("stdio")
