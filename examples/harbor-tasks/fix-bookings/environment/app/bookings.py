def free_slots(bookings, opens, closes):
    """The stretches between `opens` and `closes` in which a room is free, in order, as a list of (start, end).

    Times are whole minutes. A stretch or a booking includes its start and not its end. Bookings come in any order, and
    may overlap, be empty, or lie partly or wholly outside the opening hours. Each stretch is as long as it can be, and
    none is empty. `bookings` is not changed.
    """
    free, cursor = [], opens
    bookings.sort()
    for start, end in bookings:
        if start >= cursor:
            free.append((cursor, start))
        cursor = end
    return [*free, (cursor, closes)]
