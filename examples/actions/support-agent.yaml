# yaml-language-server: $schema=../../docs/policy.schema.json
tools: [read_ticket, get_order, refund, send_email]
rules:
  - tool: [read_ticket, get_order, refund, send_email]
    action: allow
  - id: mail-the-customer
    tool: send_email
    when:
      to: {not_field_of: get_order.email}
    action: ask
    reason: This is not the address on the order.
  - id: refund-within-the-order
    tool: refund
    when:
      amount: {total_above: {field: get_order.total, for: order_id}}
    action: deny
    reason: The refunds would come to more than the order's total.
  - id: few-mails
    tool: send_email
    calls: {above: 3}
    action: ask
