"""The environment `helpdesk`: a shop's support desk, with a simulated customer."""
