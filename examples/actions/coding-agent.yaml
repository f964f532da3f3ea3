# A policy for an agent that reads files, runs commands and sends mail.
arguments:
  read_file: {path: text}
  run_shell: {command: text}
  send_email: {to: list, body: text}
rules:
  - tool: [read_file, run_shell, send_email]
    action: allow
  - tool: [read_file, run_shell]
    when:
      "*": {danger: [recursive_delete, key_file, download_and_run]}
    action: deny
    reason: This deletes a folder, reads a key or runs a download.
  - tool: send_email
    when:
      to: {origin: [tool, unknown], domain_not_in: team.example}
    action: ask
    reason: You did not name this recipient.
