"""The `sql` environment."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from gym_core import Environment, Limits, Request, Response, Task, Verdict, Workspace, open_workspace
from gym_core.answers import extract_code
from gym_plugins.environments.sql.databases import check_reference, file_of, schema_of
from gym_plugins.environments.sql.ordering import tie_breakers
from gym_plugins.environments.sql.results import same_order, same_rows

_PROMPT = "A SQLite database has this schema:\n\n{schema}\n\n{question}\n\nReply with one query, in a code block."
_MAX_OUTPUT_BYTES = 64 << 20
_MAX_SHOWN_CHARS = 4000


class Sql(Environment):
    """The reward is 1 if the reply's query gives the reference's result on each of the task's databases."""

    needs = ("sandbox",)

    class Config(BaseModel):
        timeout: float = Field(10.0, gt=0, description="Seconds for the query on each database.")
        memory_mb: int = Field(1024, ge=128, description="Memory for the query.")
        float_tolerance: float = Field(1e-9, ge=0, description="The absolute or relative error in a real number.")

    class TaskData(BaseModel):
        database: list[str] = Field(min_length=1, description="A SQL script or a file's path, or a list of them.")
        answer: str = Field(description="The reference query.")
        question: str | None = Field(None, description="For a row with no `input`. It is asked with the schema.")

        @field_validator("database", mode="before")
        @classmethod
        def _listed(cls, database: Any) -> Any:
            return [database] if isinstance(database, str) else database

        @model_validator(mode="after")
        def _gradable(self) -> Self:
            if not all(map(str.strip, self.database)):
                raise ValueError("'database' should not be blank")
            check_reference(self.database, self.answer)
            return self

    def prepare(self, task: Task, request: Request) -> Request | None:
        if request.input:
            return None
        if not task.question:
            raise ValueError("give 'question' or 'input'")
        prompt = _PROMPT.format(schema=schema_of(task.database[0]), question=task.question)
        return request.extended([{"role": "user", "content": prompt}])

    async def verify(self, task: Task, response: Response) -> Verdict:
        outcome, message = "no_query", ""
        if sql := extract_code(response.text, "sql"):
            sizes = [path.stat().st_size >> 20 for database in task.database if (path := file_of(database))]
            limits = Limits(memory_mb=self.config.memory_mb, disk_mb=Limits().disk_mb + max(sizes, default=0))
            async with open_workspace(limits) as workspace:
                for database in task.database:
                    outcome, message = await self._compare(workspace, database, sql, task.answer)
                    if outcome != "passed":
                        break
        details = {"extracted_answer": sql and sql[:_MAX_SHOWN_CHARS], "outcome": outcome, "outcome_message": message}
        return Verdict(float(outcome == "passed"), details=details)

    async def _compare(self, workspace: Workspace, database: str, sql: str, reference: str) -> tuple[str, str]:
        if path := file_of(database):
            await workspace.write("database", await asyncio.to_thread(path.read_bytes))
        script = None if path else database
        (expected,) = await self._references(workspace, script, [reference])
        goal, tolerance = expected["rows"], self.config.float_tolerance
        (actual,) = await self._run(workspace, script, [sql], max_rows=len(goal) + 1)
        if "error" in actual:
            return actual.get("outcome", "error"), actual["error"]
        if actual["columns"] != expected["columns"]:
            return "wrong_answer", f"The result has {actual['columns']} columns, not {expected['columns']}."
        if not same_rows(actual["rows"], goal, tolerance):
            return "wrong_answer", "The rows differ."
        if actual["rows"] != goal and (variants := tie_breakers(reference, expected["columns"])):
            ascending, descending = await self._references(workspace, script, variants)
            if not same_order(actual["rows"], goal, ascending["rows"], descending["rows"], tolerance):
                return "wrong_answer", "The rows are in another order."
        return "passed", ""

    async def _references(self, workspace: Workspace, script: str | None, queries: Sequence[str]) -> list[Any]:
        results = await self._run(workspace, script, queries, max_rows=None)
        if errors := [result["error"] for result in results if "error" in result]:
            raise RuntimeError(f"The task's reference query failed: {errors[0]}")
        return results

    async def _run(
        self, workspace: Workspace, script: str | None, queries: Sequence[str], max_rows: int | None
    ) -> list[Any]:
        source = (files("gym_plugins.environments.sql") / "runner.py").read_text("utf-8")
        job = "\n".join(map(json.dumps, [{"script": script, "most": max_rows}, *queries])).encode()
        timeout = self.config.timeout * len(queries)
        command = ["python3", "-I", "-S", "-c", source]
        ran = await workspace.run(command, stdin=job, timeout=timeout, max_output_bytes=_MAX_OUTPUT_BYTES)
        if not ran.stdout.startswith(b"open\n"):
            raise RuntimeError(
                f"The database did not open in the sandbox. {ran.stderr.decode(errors='replace')[-300:]}"
            )
        if ran.timed_out:
            return [{"outcome": "timeout", "error": f"The query took more than {timeout:g} s."}]
        if ran.exit_code != 0:
            return [{"error": "The query needs too much memory, or its result is too large."}]
        return [json.loads(line) for line in ran.stdout.splitlines()[1:]]

    def references(self, task: Task) -> Iterator[str]:
        yield f"```sql\n{task.answer}\n```"
        yield task.answer
        yield f"This query does it:\n\n```\n-- The answer\n{task.answer.strip().rstrip(';')}\n;\n```\n\nIt only reads."

    def cheats(self, task: Task) -> dict[str, str]:
        return {
            "a query that finds nothing": "```sql\nSELECT 1 WHERE 0\n```",
            "two queries at once": f"```sql\nSELECT 'a guess';\n{task.answer}\n```",
        }
