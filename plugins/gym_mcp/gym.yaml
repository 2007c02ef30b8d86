environments:
  mcp:
    target: gym_mcp.questions:Questions
    programs: [bwrap]
    extra: mcp
    description: Questions answered with the tools of any MCP server, stdio or HTTP
    domain: agent
    tags: [tools, mcp, adapter]
    license: Apache-2.0
    data: tasks.jsonl
    cases: cases.jsonl
