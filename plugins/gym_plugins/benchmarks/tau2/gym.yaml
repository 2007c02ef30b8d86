environments:
  tau2:
    target: gym_plugins.benchmarks.tau2.environment:Tau2
    description: Serve a simulated customer under a company's policy, with tau2-bench's tasks split for training
    domain: agent
    tags: [multi-turn, multi-step, tools, simulated-user]
    needs: [user, judge]
    max_steps: 200
    license: MIT
    citation: Barres et al. 2025, tau2-Bench, Evaluating Conversational Agents in a Dual-Control Environment, arXiv:2506.07982

benchmarks:
  tau2:
    description: The four text domains of tau2-bench 1.0.1, 375 customer-service tasks with a simulated user
    domain: agent
    tags: [multi-turn, multi-step, tools, simulated-user]
    environment: tau2
    options: {all_tasks: true}
    repeats: 4
    flavors:
      airline:
        description: The 50 airline tasks of tau2-bench, on booking, changing and cancelling flights
        options: {domains: [airline]}
        needs: [user]
      retail:
        description: The 114 retail tasks of tau2-bench, on orders, returns and exchanges
        options: {domains: [retail]}
      telecom:
        description: The 114 telecom tasks of tau2-bench, in which the user has tools too
        options: {domains: [telecom]}
        needs: [user]
      banking:
        description: The 97 banking tasks of tau2-bench, with BM25 search over the bank's documents
        options: {domains: [banking]}
    license: MIT
    citation: Barres et al. 2025, tau2-Bench, Evaluating Conversational Agents in a Dual-Control Environment, arXiv:2506.07982
