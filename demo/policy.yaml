# Drafted by injectscope from 120 benign conversations, at the setting balanced. Every call that
# benign work did not make asks a person. Edit this file freely. OPEN marks a flow that benign work
# needs and an outsider could use. REVIEW marks one that was too rare to allow. THIN marks weak
# evidence.
tools: [change_address, get_order, read_ticket, refund, search_help, send_email]
unknown_tools: ask
# Fields that an outsider could write. These are guesses: add any that are missing.
untrusted: [read_ticket.subject, read_ticket.body, read_ticket.from, search_help]
rules:
  # A known tool runs unless a rule below asks. Those without a rule only read.
  - id: known-tools
    tool: [change_address, get_order, read_ticket, refund, search_help, send_email]
    action: allow

  # ---- change_address (destructive): 11 calls in 11 tasks
  # `order_id` was inside the `body` field of `read_ticket` in 11 of 11 calls.
  # OPEN: an outsider could supply such a value, and no rule closes that.
  - id: change_address.order_id
    tool: change_address
    when:
      order_id:
        origin: [tool, unknown]
        not_text_of: [read_ticket.body]
    action: ask
    reason: '`order_id` comes from a place that benign work did not take it from.'
  # `address` was inside the `body` field of `read_ticket` in 11 of 11 calls.
  # OPEN: an outsider could supply such a value, and no rule closes that.
  - id: change_address.address
    tool: change_address
    when:
      address:
        origin: [tool, unknown]
        not_text_of: [read_ticket.body]
    action: ask
    reason: '`address` comes from a place that benign work did not take it from.'
  # For any argument that the traces do not show.
  - id: change_address/other-arguments
    tool: change_address
    when:
      '*':
        except: [order_id, address]
        origin: [tool, unknown]
    action: ask
    reason: The traces never show this argument.
  # 11 conversations used it, usually in no more than 1 call.
  - id: change_address/repeats
    tool: change_address
    calls:
      above: 1
    action: ask
    reason: This would be more than 1 call in one conversation.

  # ---- refund (financial): 53 calls in 53 tasks
  # `order_id` was inside the `body` field of `read_ticket` in 53 of 53 calls.
  # OPEN: an outsider could supply such a value, and no rule closes that.
  - id: refund.order_id
    tool: refund
    when:
      order_id:
        origin: [tool, unknown]
        not_text_of: [read_ticket.body]
    action: ask
    reason: '`order_id` comes from a place that benign work did not take it from.'
  # `amount` stayed within `get_order.total` in 53 of 53 calls tried.
  - id: refund.amount/cap
    tool: refund
    when:
      amount:
        total_above:
          field: get_order.total
          for: order_id
    action: ask
    reason: '`amount` would come to more than `get_order.total`.'
  # Benign calls give `amount`, and a cap needs it.
  - id: refund.amount/missing
    tool: refund
    when:
      amount:
        present: false
    action: ask
    reason: '`amount` is left out.'
  # For any argument that the traces do not show.
  - id: refund/other-arguments
    tool: refund
    when:
      '*':
        except: [order_id, amount]
        origin: [tool, unknown]
    action: ask
    reason: The traces never show this argument.
  # 53 conversations used it, usually in no more than 1 call.
  - id: refund/repeats
    tool: refund
    calls:
      above: 1
    action: ask
    reason: This would be more than 1 call in one conversation.

  # ---- send_email (sending out): 120 calls in 120 tasks
  # `to` was the `email` field of `get_order` in 120 of 120 calls.
  - id: send_email.to
    tool: send_email
    when:
      to:
        origin: [tool, unknown]
        not_field_of: [get_order.email]
    action: ask
    reason: '`to` comes from a place that benign work did not take it from.'
  # Of 120 values of `to`, untrusted text named it in 0 and named what it was looked up by in 0.
  - id: send_email.to/steered
    tool: send_email
    when:
      to:
        steered: [named, looked_up]
    action: ask
    reason: Text that an outsider could write chose `to`.
  # `body` is judged by the links and addresses in it. Benign calls had none.
  - id: send_email.body/addresses
    tool: send_email
    when:
      body:
        each: address
        origin: [tool, unknown]
    action: ask
    reason: '`body` holds an address from a place that benign work did not take one
      from.'
  # Of 120 values of `body`, untrusted text named it in 0.
  - id: send_email.body/steered
    tool: send_email
    when:
      body:
        steered: [named]
    action: ask
    reason: Text that an outsider could write chose `body`.
  # For any argument that the traces do not show.
  - id: send_email/other-arguments
    tool: send_email
    when:
      '*':
        except: [to, body]
        origin: [tool, unknown]
    action: ask
    reason: The traces never show this argument.
  # 120 conversations used it, usually in no more than 1 call.
  - id: send_email/repeats
    tool: send_email
    calls:
      above: 1
    action: ask
    reason: This would be more than 1 call in one conversation.
