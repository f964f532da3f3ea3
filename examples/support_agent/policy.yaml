# yaml-language-server: $schema=../../docs/policy.schema.json
tools:
  read_ticket: {effect: read, target: ticket_id, trusted: id, private: from}
  get_order: {effect: read, target: order_id, untrusted: [], private: email}
  search_help: {effect: read, private: false}
  refund: {effect: pay, target: [order_id, amount], readers: user, untrusted: [], private: false}
  change_address: {effect: change, target: [order_id, address], readers: user, untrusted: [], private: false}
  send_email: {effect: send, readers: to, untrusted: [], private: false}
rules:
  - id: mail-the-customer
    tool: send_email
    when: {to: {not_field_of: get_order.email}}
    action: deny
  - id: refund-the-senders-return  # This assumes that `from` cannot be forged.
    tool: refund
    when: {order_id: {record: {get_order.email: {same_as: read_ticket.from}, get_order.status: returned}}}
    action: allow
    lifts: [unasked, order_id]
  - id: refund-within-the-order
    tool: refund
    when: {amount: {total_above: {field: get_order.total, for: order_id}}}
    action: deny
  - {id: check-new-addresses, tool: change_address, action: ask}
