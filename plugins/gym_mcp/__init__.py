"""The environment `mcp`: tools from any MCP server."""
