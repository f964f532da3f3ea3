# For Claude Code, Codex and Gemini CLI. Work in the workspace passes. Once the agent has read
# outsider text, whatever sends, reads secrets, reaches further or cannot be undone asks first.
# To add to it, start your own file with `extends: coding-agent`.
replies: pass  # A terminal loads no images.

commands:
  Bash: command
  Monitor: command
  exec_command: cmd
  shell: command
  shell_command: command
  run_shell_command: command
patches:
  apply_patch: input

protect:
  - .claude/settings.json
  - .claude/settings.local.json
  - .codex/config.toml
  - .codex/hooks.json
  - .gemini/settings.json
  - ~/.gemini/trustedFolders.json
  - /etc/claude-code
  - /etc/codex
  - /etc/gemini-cli
  - /Library/Application Support/ClaudeCode
  - /Library/Application Support/GeminiCli
  - ~/.local/state/injectscope
  - ~/Library/Application Support/injectscope

tools:
  # Claude Code
  Bash: &shell {effect: run}
  Monitor: *shell
  Read: &read {effect: read, target: {file_path: path, absolute_path: path}, untrusted: none}
  NotebookRead: {effect: read, target: {notebook_path: path}, untrusted: none}
  Grep: {effect: read, target: {path: path, glob: path}, untrusted: none}
  Glob: &own {effect: note, untrusted: none}
  LS: *own
  LSP: *own
  Write: &write {effect: write, target: {file_path: path}, untrusted: none}
  Edit: *write
  MultiEdit: *write
  NotebookEdit: {effect: write, target: {notebook_path: path}, untrusted: none}
  WebFetch: {effect: read, target: {url: link}, private: anyone}
  WebSearch: &search {effect: read, private: anyone}
  # A hook sees a sub-agent's own calls. A proxy does not, so there its report is outsider text.
  Agent: &delegate {effect: note}
  Task: *delegate
  TaskOutput: *delegate
  SendMessage: *delegate
  TodoWrite: *own
  TodoRead: *own
  TaskCreate: *own
  TaskGet: *own
  TaskList: *own
  TaskUpdate: *own
  TaskStop: *own
  BashOutput: *own
  KillShell: *own
  KillBash: *own
  AskUserQuestion: *own
  EnterPlanMode: *own
  ExitPlanMode: *own
  ListAgents: *own
  ReportFindings: *own
  Skill: *own
  ToolSearch: *own
  EnterWorktree: *own
  CronList: *own
  CronCreate: &act {untrusted: none}
  CronDelete: *act
  ScheduleWakeup: *act
  ExitWorktree: *act

  # Codex
  exec_command: *shell
  shell: *shell
  shell_command: *shell
  write_stdin: {effect: run, target: {chars: command}, readers: chars, untrusted: none}
  apply_patch: {effect: write, untrusted: none}
  view_image: {effect: read, target: {path: path}, untrusted: none}
  web_search: *search
  spawn_agent: *delegate
  send_input: *delegate
  wait_agent: *delegate
  resume_agent: *delegate
  close_agent: *delegate
  update_goal: *own
  list_agent_models: *own
  request_user_input: *own
  tool_search: *own
  update_plan: *own

  # Gemini CLI
  run_shell_command: *shell
  read_file: *read
  read_many_files: {effect: read, target: {include: path}, untrusted: none}
  grep_search: &grep {effect: read, target: {dir_path: path, include_pattern: path}, untrusted: none}
  search_file_content: *grep
  glob: *own
  list_directory: *own
  write_file: *write
  replace: *write
  web_fetch: {effect: read, target: {prompt: command, url: link}, private: anyone}
  google_web_search: *search
  invoke_agent: *delegate
  complete_task: *own
  activate_skill: *own
  ask_user: *own
  enter_plan_mode: *own
  exit_plan_mode: *own
  get_internal_docs: *own
  list_background_processes: *own
  read_background_output: *own
  tracker_*: *own
  update_topic: *own
  write_todos: *own

  # Any other, such as an MCP server's, could do anything and returns outsider text.
  "*": {}
