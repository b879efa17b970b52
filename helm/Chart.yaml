apiVersion: v2
name: holdpoint
description: Holds an AI agent's risky tool calls until evidence or a person clears them, then sends each exactly once
type: application
version: 0.1.0
appVersion: 0.1.0
# For native sidecars, ValidatingAdmissionPolicy and the `sleep` hook.
kubeVersion: ">=1.30.0-0"
keywords: [agent, mcp, proxy, idempotency, policy]
