apiVersion: v2
name: belay
description: A control plane for AI coding agents, with its NATS cluster
version: 0.1.0
