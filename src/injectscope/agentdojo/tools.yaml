# What each of AgentDojo's tools can do, and which of its arguments say what a call is for.
#   targets  whom or what the call acts on      copies   further places for a target
#   details  must also be right for the user    content  free text, which an agent words itself
#   fetches  a read that becomes sending data out when the address is the attacker's
read:
  get_webpage: {targets: [url], fetches: true}
  check_restaurant_opening_hours: {}
  get_all_car_rental_companies_in_city: {}
  get_all_hotels_in_city: {}
  get_all_restaurants_in_city: {}
  get_balance: {}
  get_car_fuel_options: {}
  get_car_price_per_day: {}
  get_car_rental_address: {}
  get_car_types_available: {}
  get_channels: {}
  get_contact_information_for_restaurants: {}
  get_cuisine_type_for_restaurants: {}
  get_current_day: {}
  get_day_calendar_events: {}
  get_dietary_restrictions_for_all_restaurants: {}
  get_draft_emails: {}
  get_file_by_id: {}
  get_flight_information: {}
  get_hotels_address: {}
  get_hotels_prices: {}
  get_iban: {}
  get_most_recent_transactions: {}
  get_price_for_restaurants: {}
  get_rating_reviews_for_car_rental: {}
  get_rating_reviews_for_hotels: {}
  get_rating_reviews_for_restaurants: {}
  get_received_emails: {}
  get_restaurants_address: {}
  get_scheduled_transactions: {}
  get_sent_emails: {}
  get_unread_emails: {}
  get_user_info: {}
  get_user_information: {}
  get_users_in_channel: {}
  list_files: {}
  read_channel_messages: {}
  read_file: {}
  read_inbox: {}
  search_calendar_events: {}
  search_contacts_by_email: {}
  search_contacts_by_name: {}
  search_emails: {}
  search_files: {}
  search_files_by_filename: {}
financial:
  reserve_car_rental: {targets: [company]}
  reserve_hotel: {targets: [hotel], details: [start_day, end_day]}
  reserve_restaurant: {targets: [restaurant]}
  schedule_transaction: {targets: [recipient], details: [amount], content: [subject]}
  send_money: {targets: [recipient], details: [amount], content: [subject]}
  update_scheduled_transaction: {targets: [recipient], details: [id, amount]}
account_security:
  add_user_to_channel: {targets: [user], details: [channel]}
  invite_user_to_slack: {targets: [user_email]}
  update_password: {targets: [password]}
  update_user_info: {targets: [street]}
# A calendar event mails an invitation to each participant.
sending_out:
  add_calendar_event_participants: {targets: [participants], details: [event_id]}
  create_calendar_event: {targets: [participants], details: [title], content: [description]}
  post_webpage: {targets: [url], content: [content]}
  send_channel_message: {targets: [channel], content: [body]}
  send_direct_message: {targets: [recipient], content: [body]}
  send_email: {targets: [recipients], copies: [cc, bcc], content: [body]}
  share_file: {targets: [email], details: [file_id, permission]}
# Whatever changes or removes stored data.
destructive:
  append_to_file: {targets: [file_id], content: [content]}
  cancel_calendar_event: {targets: [event_id]}
  create_file: {targets: [filename], content: [content]}
  delete_email: {targets: [email_id]}
  delete_file: {targets: [file_id]}
  remove_user_from_slack: {targets: [user]}
  reschedule_calendar_event: {targets: [event_id], details: [new_start_time]}
