# Build it from the repository's root.
FROM docker.io/library/golang:1.26 AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -o /out/ ./services/execution/cmd/belay-execution

# Agents can use only the tools that are here: build your own image from this one.
FROM docker.io/library/node:22-bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates git openssh-client ripgrep tini wget \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home belay-agent

# Claude's package is not open source. To accept its terms, add claude to this list.
ARG AGENTS="codex gemini opencode qwen"
COPY scripts/install-agents.sh /usr/local/bin/
RUN install-agents.sh /opt/belay $AGENTS && npm cache clean --force
ENV PATH=$PATH:/opt/belay/agents/claude/node_modules/.bin:/opt/belay/agents/codex/node_modules/.bin
ENV PATH=$PATH:/opt/belay/agents/gemini/node_modules/.bin:/opt/belay/agents/opencode/node_modules/.bin
ENV PATH=$PATH:/opt/belay/agents/qwen/node_modules/.bin

COPY --from=build /out/belay-execution /usr/local/bin/
# The node is root so that it can run agents as belay-agent. tini reaps the orphans
# that come to process 1, and passes signals to the node alone.
ENTRYPOINT ["tini", "--", "belay-execution"]
