apiVersion: v2
name: sandwatch
description: Ties what an AI agent's sandbox does to the tool call that caused it, and enforces its egress
type: application
version: 0.1.0
appVersion: "0.1.0"
# For appArmorProfile.
kubeVersion: ">=1.30.0-0"
