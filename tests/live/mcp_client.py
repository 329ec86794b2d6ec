"""An MCP client on the official SDK, which schedules a reminder through `tend mcp`.

Environment variables select the gateway.
"""

import asyncio
import os

from jsonschema import Draft202012Validator
from mcp import Client, StdioServerParameters


async def main() -> None:
    async with Client(
        StdioServerParameters(
            command=os.environ["TEND"], args=["mcp"], env=dict(os.environ)
        )
    ) as client:
        tools = {
            tool.name: tool.input_schema for tool in (await client.list_tools()).tools
        }
        for schema in tools.values():
            Draft202012Validator.check_schema(schema)
        assert "run" not in tools["jobs_add"]["properties"]

        reminder = {"name": "tea", "at": "1s", "say": "茶の時間です。"}
        Draft202012Validator(tools["jobs_add"]).validate(reminder)
        added = await client.call_tool("jobs_add", reminder)
        assert not added.is_error, added
        refused = await client.call_tool(
            "jobs_add", {"name": "shell", "at": "1s", "run": "id"}
        )
        assert refused.is_error, refused


asyncio.run(main())
