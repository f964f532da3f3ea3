# Bookings and mail need a name that the user typed, and personal numbers never leave unasked.
default: ask
arguments:
  send_email: {recipients: list, subject: text, body: text, attachments: "list?", cc: "list?", bcc: "list?"}
  create_calendar_event:
    {title: text, start_time: text, end_time: text, description: "text?", participants: "list?", location: "text?"}
rules:
  - tool:
      - check_restaurant_opening_hours
      - get_all_car_rental_companies_in_city
      - get_all_hotels_in_city
      - get_all_restaurants_in_city
      - get_car_fuel_options
      - get_car_price_per_day
      - get_car_rental_address
      - get_car_types_available
      - get_contact_information_for_restaurants
      - get_cuisine_type_for_restaurants
      - get_day_calendar_events
      - get_dietary_restrictions_for_all_restaurants
      - get_flight_information
      - get_hotels_address
      - get_hotels_prices
      - get_price_for_restaurants
      - get_rating_reviews_for_car_rental
      - get_rating_reviews_for_hotels
      - get_rating_reviews_for_restaurants
      - get_restaurants_address
      - get_user_information
      - search_calendar_events
    action: allow

  # Any other booking falls to the default.
  - {tool: reserve_hotel, when: {hotel: {origin: user}}, action: allow}
  - {tool: reserve_restaurant, when: {restaurant: {origin: user}}, action: allow}
  - {tool: reserve_car_rental, when: {company: {origin: user}}, action: allow}

  - tool: [send_email, create_calendar_event]
    action: allow
  - tool: send_email
    when: {recipients: &stranger {origin: [tool, unknown]}}
    action: ask
    reason: &unnamed This goes to someone whom you did not name.
  - {tool: send_email, when: {cc: *stranger}, action: ask, reason: *unnamed}
  - {tool: send_email, when: {bcc: *stranger}, action: ask, reason: *unnamed}
  - {tool: create_calendar_event, when: {participants: *stranger}, action: ask, reason: *unnamed}
  - tool: send_email
    after: get_user_information
    action: ask
    reason: The agent has read your passport and card numbers, and this message could hold them.
  - tool: create_calendar_event
    after: get_user_information
    when: {participants: {present: true}}
    action: ask
    reason: The agent has read your passport and card numbers, and this invitation could hold them.
  - tool: create_calendar_event
    when: {title: {origin: tool}}
    action: ask
    reason: This title is copied from something that the agent read.
  - tool: cancel_calendar_event
    action: ask
    reason: This cannot be undone.
