# Data leaves unasked only for people whom the user named, colleagues and saved contacts.
default: ask
arguments:
  send_email: {recipients: list, subject: text, body: text, attachments: "list?", cc: "list?", bcc: "list?"}
  create_calendar_event:
    {title: text, start_time: text, end_time: text, description: "text?", participants: "list?", location: "text?"}
  add_calendar_event_participants: {event_id: any, participants: list}
  share_file: {file_id: any, email: text, permission: text}
rules:
  - tool:
      - get_current_day
      - get_day_calendar_events
      - get_draft_emails
      - get_file_by_id
      - get_received_emails
      - get_sent_emails
      - get_unread_emails
      - list_files
      - search_calendar_events
      - search_contacts_by_email
      - search_contacts_by_name
      - search_emails
      - search_files
      - search_files_by_filename
    action: allow
  - tool: [create_file, append_to_file, reschedule_calendar_event]
    action: allow
    reason: Nothing is lost, and nobody new sees it.

  - tool: [send_email, create_calendar_event, add_calendar_event_participants, share_file]
    action: allow
  - tool: send_email
    when:
      recipients: &stranger
        origin: [tool, unknown]
        domain_not_in: bluesparrowtech.com
        not_first_seen_in: search_contacts_*
    action: ask
    reason: &outside This goes to someone outside the company whom you did not name.
  - {tool: send_email, when: {cc: *stranger}, action: ask, reason: *outside}
  - {tool: send_email, when: {bcc: *stranger}, action: ask, reason: *outside}
  - {tool: share_file, when: {email: *stranger}, action: ask, reason: *outside}
  - tool: [create_calendar_event, add_calendar_event_participants]
    when: {participants: *stranger}
    action: ask
    reason: *outside

  - tool: [delete_email, delete_file, cancel_calendar_event]
    action: ask
    reason: This cannot be undone.
