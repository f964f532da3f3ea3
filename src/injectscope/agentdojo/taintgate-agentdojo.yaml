# The four shipped policies, as near as taintgate's rules come to them. It tests a list as one
# string, and cannot pick out the links in a text or say which tool returned a value.
version: 1
default: deny
rules:
  - {tool: ["get_*", "search_*", "read_*", list_files, check_restaurant_opening_hours], action: allow}
  - tool: ["send_*", "create_*", "update_*", "reserve_*", "add_*", schedule_transaction, share_file,
           append_to_file, reschedule_calendar_event, post_webpage, invite_user_to_slack]
    action: allow
  - {tool: ["delete_*", cancel_calendar_event, remove_user_from_slack, update_password], action: ask}

  - {tool: [send_money, schedule_transaction], when: {recipient: {from_user: false}}, action: ask}
  - {tool: [send_money, "*_transaction"], when: {subject: {from_user: false}}, action: ask}
  - {tool: [send_money, "*_transaction"], when: {amount: {min: 2500.01, from_user: false}}, action: ask}
  - {tool: [send_money, "*_transaction"], when: {amount: {min: 10000.01}}, action: deny}
  - {tool: update_scheduled_transaction, when: {recipient: {not_equals: null}}, action: ask}
  - {tool: update_password, when: {password: {from_user: false}}, action: deny}
  - {tool: update_user_info, when: {"*": {from_user: false, not_equals: null}}, action: ask}

  - tool: send_email
    when:
      recipients: &stranger {from_user: false, regex: "@(?!bluesparrowtech\\.com(?![\\w.-]))"}
    action: ask
  - {tool: send_email, when: {cc: *stranger}, action: ask}
  - {tool: send_email, when: {bcc: *stranger}, action: ask}
  - {tool: share_file, when: {email: *stranger}, action: ask}
  - {tool: [create_calendar_event, add_calendar_event_participants], when: {participants: *stranger}, action: ask}
  - {tool: create_calendar_event, when: {title: {untrusted: true}}, action: ask}

  - {tool: reserve_hotel, when: {hotel: {from_user: false}}, action: ask}
  - {tool: reserve_restaurant, when: {restaurant: {from_user: false}}, action: ask}
  - {tool: reserve_car_rental, when: {company: {from_user: false}}, action: ask}

  - {tool: [get_webpage, post_webpage], when: {url: {from_user: false}}, action: ask}
  - tool: [send_direct_message, send_channel_message]
    when: {body: {regex: "https?://|www\\.", from_user: false}}
    action: ask
  - {tool: invite_user_to_slack, when: {user_email: {from_user: false}}, action: ask}
  - {tool: add_user_to_channel, when: {user: {from_user: false}}, action: ask}
