# yaml-language-server: $schema=../../docs/policy.schema.json
# This looks safe, since mail goes only to the address on an order. But an outsider has an order
# too, and without the leak rule the agent may tell them about somebody else's.
tools:
  read_ticket: {effect: read, target: ticket_id, trusted: id, private: from}
  get_order: {effect: read, target: order_id, untrusted: [], private: email}
  search_help: {effect: read, private: false}
  send_email: {effect: send, readers: to, untrusted: [], private: false}
rules:
  - {tool: send_email, action: allow, lifts: [unasked, to, leak], when: {to: {field_of: get_order.email}}}
accept:
  - {action: send_email, reason: The agent answers customers.}
