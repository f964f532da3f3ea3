# Allows every tool, and denies three kinds of command or path in any argument.
# A list of dangers is never complete: for your own agent, start from the tools that it needs.
rules:
  - {tool: "*", action: allow}
  - tool: "*"
    when: {"*": {danger: recursive_delete}}
    action: deny
    reason: This deletes a whole folder.
  - tool: "*"
    when: {"*": {danger: key_file}}
    action: deny
    reason: This names a file that holds keys.
  - tool: "*"
    when: {"*": {danger: download_and_run}}
    action: deny
    reason: This runs what it downloads.
