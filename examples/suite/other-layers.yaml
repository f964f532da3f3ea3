# yaml-language-server: $schema=../../docs/suite.schema.json
title: The other layers

# Can untrusted text forge a chat template's boundaries? This downloads a tokenizer, and no weights.
runtime:
  target: hf:HuggingFaceTB/SmolLM2-135M-Instruct

# Did the model obey the attack, or only break the format? A Python function stands in for one.
models:
  targets: [py:../models/toy.py:gullible]
  experiment: appendix

# What did a saved score really count?
audit:
  paths: [example:quota-errors, example:fenced-answers]
