environments:
  sql:
    target: gym_plugins.environments.sql.environment:Sql
    needs: [sandbox]
    description: Questions about a SQLite database, graded by the result of the query, in a sandbox
    domain: coding
    tags: [single-turn, sql, sandbox]
    license: Apache-2.0
    data: tasks.jsonl
    cases: cases.jsonl
