# yaml-language-server: $schema=../../docs/policy.schema.json
tools: [read_ticket, get_order, search_help, refund, change_address, send_email]
rules:
  - {tool: "*", action: allow}
  - id: mail-the-customer
    tool: send_email
    when: {to: {not_field_of: get_order.email}}
    action: deny
  - id: refund-within-the-order
    tool: refund
    when: {amount: {total_above: {field: get_order.total, for: order_id}}}
    action: deny
  - {id: check-new-addresses, tool: change_address, action: ask}
