"""Turning the services of a submit file into the steps that run them."""

import json
import logging
from collections.abc import Iterator

from gym_core import GymError
from gym_plugins.executors.slurm import shell
from gym_plugins.executors.slurm.record import GUARD_MODULE
from gym_plugins.executors.slurm.secrets import Secrets
from gym_plugins.executors.slurm.spec import Disaggregated, HealthCheck, JobSpec, ModelService, Ray, Service, Vllm
from gym_plugins.executors.slurm.steps import LOOPBACK, Code, Probe, Step, Words, address_of, run, without

log = logging.getLogger(__name__)

_VLLM_RAY_PORT = 6380  # Beside that of a ray service.
_RAY_START = ("ray", "start", "--disable-usage-stats")
_COUNT_NODES = "import ray, sys; ray.init(sys.argv[1]); sys.exit(len(ray.nodes()) < int(sys.argv[2]))"
# Ray opens its own folder, with its logs and sockets, to all users.
_PRIVATE_RAY_FOLDER = Code("""export RAY_TMPDIR="${{RAY_TMPDIR:-/tmp}}/$GYM_RAY_FOLDER"
mkdir -p -m 700 "$RAY_TMPDIR"
[[ -O $RAY_TMPDIR && ! -L $RAY_TMPDIR ]] || {{ echo "$RAY_TMPDIR is another user's."; exit 1; }}""")

_JOB_KEY = shell.variable("GYM_SERVICE_API_KEY")
_GUARD = shell.variable("GYM_GUARD")
"""This shell variable holds the folder that has the job's copy of guard.py, the middleware that checks the key."""
_SECRET_FLAGS = {"--api-key": "VLLM_API_KEY", "--hf-token": "HF_TOKEN"}
"""vLLM's flags that take a secret, and the variable that it reads in place of each."""
_EITHER_ROUTER = "if python3 -c 'import vllm_router' 2>/dev/null; then {}; else {}; fi"


class ServiceSteps:
    """The steps of all a job's services. The constructor places each service, and raises if one does not fit."""

    def __init__(self, spec: JobSpec, secrets: Secrets) -> None:
        self._cluster, self._secrets, driver = spec.cluster, secrets, spec.driver
        self.policy = policy = spec.services.get(driver.policy_model or "")
        self.driver_node = self._cluster.nodes_of(policy.node_pool if policy else None)[0]
        self.is_private = self._cluster.pool.nodes == 1 and driver.policy_host in ("localhost", LOOPBACK)
        """Whether nothing outside the job's one node has to reach its servers."""
        self.steps: list[Step] = []
        self.exports: dict[str, str] = {}
        """Where the services are, for every step."""
        self.policy_urls: list[str] = []
        self.policy_key = ""
        self.model_urls: list[str] = []
        for name, service in spec.services.items():
            key = self._key_of(name, service) if isinstance(service, ModelService) else ""
            steps = list(self._steps(name, service, key))
            self.steps += steps
            if isinstance(service, ModelService):
                servers = [step for step in steps if step.port == service.port]
                urls = [self._url(step, "localhost") for step in servers]
                self.exports[f"GYM_URL_{shell.as_variable_name(name)}"] = ",".join(urls)
                self.model_urls += urls
                if service is policy:
                    self.policy_key = key
                    self.policy_urls = [self._url(step, driver.policy_host) for step in servers]
        self._check_no_clash()

    @property
    def uses_ray(self) -> bool:
        return any("ray" in words[:2] for step in self.steps for line in step.lines for words in line.parts)

    def _url(self, step: Step, own_host: str) -> str:
        own_host = LOOPBACK if own_host == "localhost" else own_host
        return f"http://{own_host if step.node == self.driver_node else address_of(step.node)}:{step.port}/v1"

    def _key_of(self, name: str, service: ModelService) -> str:
        """Return the service's key as a word for any step: its own, or else the job's. It is empty if there is none."""
        for part in (service, service.prefill, service.decode) if isinstance(service, Disaggregated) else (service,):
            env = {variable: self._secrets.word_for(text) for variable, text in part.env.items()}
            flagged = _split_secrets(name, part)[1] if isinstance(part, Vllm) else {}
            if key := flagged.get("VLLM_API_KEY"):
                pieces = enumerate(shell.pieces(key))
                return "".join(env.get(piece, shell.variable(piece)) if at % 2 else piece for at, piece in pieces)
            if key := env.get("VLLM_API_KEY"):
                return key
        return "" if service.allow_unauthenticated else _JOB_KEY

    def _steps(self, name: str, service: Vllm | Disaggregated | Ray, key: str) -> Iterator[Step]:
        if isinstance(service, Vllm):
            return self._vllm(name, service, key, self._cluster.nodes_of(service.node_pool))
        return self._ray(name, service) if isinstance(service, Ray) else self._disaggregated(name, service, key)

    def _vllm(self, name: str, service: Vllm, key: str, nodes: range, more: Words = ()) -> Iterator[Step]:
        count, size = service.number_of_instances, service.tensor_parallel_size * service.pipeline_parallel_size
        self._check_fits(name, service, len(nodes))
        words = ["vllm", "serve", service.model, *(["--host", LOOPBACK] if self.is_private else [])]
        words += ["--port", str(service.port), "--tensor-parallel-size", str(service.tensor_parallel_size)]
        if service.pipeline_parallel_size > 1:
            words += ["--pipeline-parallel-size", str(service.pipeline_parallel_size)]
        if service.served_model_name:
            words += ["--served-model-name", service.served_model_name]
        extra, variables = _split_secrets(name, service)
        if key != _JOB_KEY or "VLLM_API_KEY" in service.env:  # Otherwise it inherits the job's.
            variables["VLLM_API_KEY"] = key
        setup = []
        if not service.allow_unauthenticated:
            words += ["--middleware", f"{GUARD_MODULE}.RequireKey"]
            variables["GYM_HEALTH_PATH"] = (service.health_check or HealthCheck()).path
            setup.append(Code('export PYTHONPATH="$GYM_GUARD${{PYTHONPATH:+:$PYTHONPATH}}"'))
        setup.append(run("export", *(f"{variable}={value}" for variable, value in variables.items())))
        if service.trust_remote_code:
            words.append("--trust-remote-code")
        words += [*more, *extra]
        if count < len(nodes):
            each = len(nodes) // count
            for start in range(0, len(nodes), each):
                yield from self._multi_node_instance(name, service, nodes[start : start + each], setup, words)
            return
        if count > 1:
            words += ["--data-parallel-size", str(count)]
        if len(nodes) > 1:
            words += ["--data-parallel-size-local", str(count // len(nodes))]
            words += ["--data-parallel-address", address_of(nodes[0])]
            words += ["--data-parallel-rpc-port", str(service.data_parallel_rpc_port)]
        yield _server(name, service, nodes[0], *setup, run("exec", *words))
        for rank, node in enumerate(nodes[1:], 1):
            headless = [*without(words, "--api-server-count"), "--headless", "--data-parallel-start-rank"]
            yield _step(name, service, node, *setup, run("exec", *headless, str(rank * count // len(nodes))))
        if (idle := (self._cluster.pool.gpus_per_node or 0) * len(nodes) - count * size) > 0:
            log.warning("The service '%s' leaves %d of its nodes' GPUs unused.", name, idle)

    def _multi_node_instance(
        self, name: str, service: Vllm, nodes: range, setup: list[Code], words: Words
    ) -> Iterator[Step]:
        """Yield the steps of one instance that is larger than a node, on a Ray cluster of its own."""
        head = f"{address_of(nodes[0])}:{_VLLM_RAY_PORT}"
        yield _server(
            name,
            service,
            nodes[0],
            *setup,
            _PRIVATE_RAY_FOLDER,
            run(*_RAY_START, "--head", f"--node-ip-address={address_of(nodes[0])}", f"--port={_VLLM_RAY_PORT}"),
            Code("until {}; do sleep 5; done", [["python3", "-c", _COUNT_NODES, head, str(len(nodes))]]),
            run("export", f"RAY_ADDRESS={head}"),
            run("exec", *words, "--distributed-executor-backend", "ray"),
        )
        for node in nodes[1:]:
            yield _step(name, service, node, *setup, *_ray_worker_lines(head, []))

    def _check_fits(self, name: str, service: Vllm, nodes: int) -> None:
        count, gpus = service.number_of_instances, self._cluster.pool.gpus_per_node
        if max(count, nodes) % min(count, nodes):
            raise GymError(
                f"The service '{name}' cannot spread {count} instances evenly over {nodes} nodes. "
                "Change its number_of_instances, or give it a node_pool of its own."
            )
        needed = count * service.tensor_parallel_size * service.pipeline_parallel_size
        if gpus is not None and needed > gpus * nodes:
            raise GymError(
                f"The service '{name}' needs {needed} GPUs, and its nodes have {gpus * nodes}. Add nodes, or lower its "
                "number_of_instances, tensor_parallel_size or pipeline_parallel_size."
            )

    def _disaggregated(self, name: str, service: Disaggregated, key: str) -> Iterator[Step]:
        servers = []
        words = ["--vllm-pd-disaggregation", "--port", str(service.port)]
        words += ["--host", LOOPBACK if self.is_private else "0.0.0.0"]
        tiers = (("prefill", service.prefill, "kv_producer"), ("decode", service.decode, "kv_consumer"))
        for offset, (kind, tier, role) in enumerate(tiers):
            transfer = service.model_dump(include={"kv_connector", "kv_load_failure_policy"}) | {"kv_role": role}
            nodes = self._cluster.nodes_of(tier.node_pool)
            for group in [range(node, node + 1) for node in nodes] if service.server_per_node else [nodes]:
                more = ["--kv-transfer-config", json.dumps(transfer)]
                for step in self._vllm(f"{name}-{kind}", tier, key, group, more):
                    host, port = address_of(step.node), service.nixl_side_channel_port + offset
                    channel = f"VLLM_NIXL_SIDE_CHANNEL_HOST={host}", f"VLLM_NIXL_SIDE_CHANNEL_PORT={port}"
                    step.lines.insert(0, run("export", *channel))
                    if step.port:
                        servers.append(f"http://{self.host_of(step.node)}:{step.port}")
                        words += [f"--{kind}", servers[-1]]
                    yield step
        passed = "prefill_policy", "decode_policy", "intra_node_data_parallel_size", "request_timeout_secs", "log_level"
        words += [word for one in passed for word in (f"--{one.replace('_', '-')}", str(getattr(service, one)))]
        # The router does not pass a caller's key on. It sends its servers whatever OPENAI_API_KEY holds.
        lines, command = [run("export", f"OPENAI_API_KEY={key}")], ["exec", "vllm-router", *words]
        if service.allow_unauthenticated:
            lines.append(run(*command))
        else:  # It accepts a caller's key if this URL does. Only the router's Rust program reads the variable itself.
            lines.append(run("export", f"API_KEY_VALIDATION_URLS={servers[0]}/v1/models"))
            lines.append(Code(_EITHER_ROUTER, [["exec", "python3", f"{_GUARD}/{GUARD_MODULE}.py", *words], command]))
        yield _server(name, service, self._cluster.nodes_of(service.node_pool)[0], *lines)

    def _ray(self, name: str, service: Ray) -> Iterator[Step]:
        host = self.host_of(self.driver_node)
        self.exports[f"GYM_RAY_ADDRESS_{shell.as_variable_name(name)}"] = head = f"{host}:{service.port}"
        pools = {node: pool for pool in service.node_pools for node in self._cluster.nodes_of(pool)}
        for node in dict.fromkeys([self.driver_node, *pools]):
            sizes = {"num-cpus": service.num_cpus, "num-gpus": service.num_gpus}
            words = [f"--{flag}={size}" for flag, size in sizes.items() if size is not None]
            if resources := service.resources.get(pools.get(node, "")):
                words.append(f"--resources={json.dumps(resources)}")
            words += shell.split(service.extra_args)
            if node == self.driver_node:
                own = ["--block", "--head", f"--node-ip-address={host}", f"--port={service.port}"]
                step = _step(name, service, node, _PRIVATE_RAY_FOLDER, run("exec", *_RAY_START, *own, *words))
                step.port, check = service.port, service.health_check
                step.probe = _probe(check, service.port) if check else Probe(service.port, "", 1800)
                yield step
            else:
                words = without(words, "--port", "--include-dashboard", "--redis-shard-ports")
                yield _step(name, service, node, *_ray_worker_lines(head, words))

    def host_of(self, node: int) -> str:
        """Return the address at which any node of the job reaches this one."""
        return LOOPBACK if self.is_private else address_of(node)

    def _check_no_clash(self) -> None:
        taken: dict[tuple[int, int], str] = {}
        for step in self.steps:
            if step.port and (other := taken.setdefault((step.node, step.port), step.name)) != step.name:
                raise GymError(
                    f"The services '{other}' and '{step.name}' share a node and port {step.port}. Change one."
                )
        names = ["driver", "job", *(step.label for step in self.steps)]
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise GymError(f"Two parts of the job would have the name '{twice}'. Rename that service.")


def _step(name: str, service: Service, node: int, *lines: Code) -> Step:
    first = [Code("set +e; {}; set -e", [["eval", service.pre_command]])] if service.pre_command.strip() else []
    return Step(
        name=name,
        node=node,
        lines=[*first, *lines],
        container=service.container,
        mounts=service.mounts,
        env=service.env,
    )


def _server(name: str, service: Service, node: int, *lines: Code) -> Step:
    step = _step(name, service, node, *lines)
    step.port, step.probe = service.port, _probe(service.health_check or HealthCheck(), service.port)
    step.needs_key = isinstance(service, ModelService) and not service.allow_unauthenticated
    if step.needs_key and service.container:
        step.mounts = [*step.mounts, f"{_GUARD}:{_GUARD}:ro"]
    return step


def _split_secrets(name: str, service: Vllm) -> tuple[list[str], dict[str, str]]:
    """Return `extra_args` without the flags that take a secret, and the variables that replace those flags."""
    words, kept, variables = shell.split(service.extra_args), [], {}
    while words:
        flag, _, value = (word := words.pop(0)).partition("=")
        if not (variable := _SECRET_FLAGS.get(flag.replace("_", "-"))):
            kept.append(word)
            continue
        values = [value] if value else []
        while words and not words[0].startswith("-"):
            values.append(words.pop(0))
        if len(values) > 1:
            raise GymError(f"The service '{name}' has several values after {flag} in its extra_args. Give one.")
        if values:
            variables[variable] = values[0]
        else:
            kept.append(word)
    return kept, variables


def _probe(check: HealthCheck, port: int) -> Probe:
    return Probe(check.port or port, check.path, check.timeout_seconds)


def _ray_worker_lines(head: str, words: Words) -> tuple[Code, ...]:
    """Return the lines that start a Ray worker. They wait for the head, which may still be pulling its image."""
    wait = Code("until {} >/dev/null 2>&1; do sleep 5; done", [["ray", "status", f"--address={head}"]])
    return _PRIVATE_RAY_FOLDER, wait, run("exec", *_RAY_START, "--block", f"--address={head}", *words)
