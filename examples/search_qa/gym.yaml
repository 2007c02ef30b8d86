environments:
  search_qa: {target: "gym_search_qa:SearchQA", description: Answer from a corpus, data: tasks.jsonl}
