environments:
  python_tool:
    target: gym_plugins.environments.python_tool.environment:PythonTool
    needs: [sandbox]
    description: Math problems with a sandboxed Python interpreter whose state lasts through the episode
    domain: math
    tags: [multi-step, tools, python, sandbox]
    license: Apache-2.0
    data: tasks.jsonl
    cases: cases.jsonl
