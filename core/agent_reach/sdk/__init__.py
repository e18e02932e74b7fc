"""The client and the agent side. Private: `agent_reach` exports what is public."""
