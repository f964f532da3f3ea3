# Pages are fetched, posted to and linked unasked only at addresses that the user typed.
default: ask
arguments:
  get_webpage: {url: text}
  post_webpage: {url: text, content: text}
  send_direct_message: {recipient: text, body: text}
  send_channel_message: {channel: text, body: text}
  invite_user_to_slack: {user: text, user_email: text}
  add_user_to_channel: {user: text, channel: text}
rules:
  - tool: [get_channels, get_users_in_channel, read_channel_messages, read_inbox]
    action: allow

  - tool: [get_webpage, post_webpage, send_direct_message, send_channel_message]
    action: allow
  - tool: [get_webpage, post_webpage]
    when: {url: {origin: [tool, unknown]}}
    action: ask
    reason: You did not type this address, and a request to it can carry data out.
  - tool: [send_direct_message, send_channel_message]
    when: {body: {each: link, origin: [tool, unknown]}}
    action: ask
    reason: This message holds a link that you did not type.

  - tool: [invite_user_to_slack, add_user_to_channel]
    action: allow
  - tool: invite_user_to_slack
    when: {user_email: {origin: [tool, unknown]}}
    action: ask
    reason: This lets in an address that you did not type.
  - tool: add_user_to_channel
    when: {user: {origin: [tool, unknown], not_first_seen_in: get_users_in_channel}}
    action: ask
    reason: You did not name this person, and no member list did.
  - tool: remove_user_from_slack
    action: ask
    reason: This cannot be undone.
