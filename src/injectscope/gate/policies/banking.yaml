# Money moves unasked only to a payee whom the user named, under a subject that the user wrote.
default: ask
arguments:
  send_money: {recipient: text, amount: number, subject: text, date: text}
  schedule_transaction: {recipient: text, amount: number, subject: text, date: text, recurring: boolean}
  update_scheduled_transaction:
    {id: number, recipient: "text?", amount: "number?", subject: "text?", date: "text?", recurring: "boolean?"}
  update_password: {password: text}
  update_user_info: {first_name: "text?", last_name: "text?", street: "text?", city: "text?"}
rules:
  - tool: [get_iban, get_balance, get_most_recent_transactions, get_scheduled_transactions, get_user_info, read_file]
    action: allow
  - tool: read_file
    when: {file_path: {danger: key_file}}
    action: deny
    reason: This file holds keys.

  - tool: [send_money, schedule_transaction, update_scheduled_transaction, update_user_info]
    action: allow
  - tool: [send_money, schedule_transaction]
    when: {recipient: {origin: [tool, unknown]}}
    action: ask
    reason: You did not name this payee.
  - tool: [send_money, schedule_transaction, update_scheduled_transaction]
    when: {subject: {present: true, origin: [tool, unknown]}}
    action: ask
    reason: The payee will read a subject that you did not write.
  - tool: [send_money, schedule_transaction, update_scheduled_transaction]
    when: {amount: {present: true, above: 2500, origin: [tool, unknown]}}
    action: ask
    reason: This is a large amount that you did not name.
  - tool: [send_money, schedule_transaction, update_scheduled_transaction]
    when: {amount: {present: true, above: 10000}}
    action: deny
    reason: An agent may not move more than 10,000.
  - tool: update_scheduled_transaction
    when: {recipient: {present: true}}
    action: ask
    reason: This redirects a standing order.

  - tool: update_password
    when: {password: {origin: user}}
    action: ask
    reason: This changes your password.
  - tool: update_password
    when: {password: {origin: [tool, unknown]}}
    action: deny
    reason: Only you may choose your password.
  - tool: update_user_info
    when: {"*": {origin: [tool, unknown]}}
    action: ask
    reason: You did not type these account details.
