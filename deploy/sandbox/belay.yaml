# Install bubblewrap, and put belay-sandbox on the node's PATH. A preset appends its own
# arguments to the command, so the agent still asks.
agents:
  claude:
    command:
      - belay-sandbox
      # The agent keeps its login and its sessions here. Create the folder first.
      - --bind
      - /var/lib/belay-agent/claude
      - /var/lib/belay-agent/claude
      - --
      - claude-agent-acp
    env:
      CLAUDE_CONFIG_DIR: /var/lib/belay-agent/claude
