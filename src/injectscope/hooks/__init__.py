"""The gate behind the hooks of coding agents.

`client` is started for every event, so neither it nor this file may import the gate.
"""
