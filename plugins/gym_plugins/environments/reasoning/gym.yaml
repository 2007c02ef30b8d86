# Written by write_manifest.py from reasoning-gym 0.1.25. Edit that script, not this file.
resources_servers:
  reasoning_gym:
    target: gym_plugins.environments.reasoning.preset:LibraryScore
    description: Rows of the reasoning-gym library, with its own scores and partial credit, by NeMo Gym's rules
    domain: knowledge
    tags: [single-turn, reasoning]
    license: Apache-2.0
    extra: reasoning
    data: preset_tasks.jsonl
    cases: preset_cases.jsonl
environments:
  reasoning_gym:
    target: gym_plugins.environments.reasoning.environment:ReasoningGym
    description: Seeded puzzles from the generators of the reasoning-gym library, in turn
    domain: logic
    tags: [single-turn, reasoning, generated]
    license: Apache-2.0
    extra: reasoning
    cases: cases.jsonl
    flavors:
      ab:
        description: Generated exercises in following an algorithm (ab)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: ab}
      acre:
        description: Generated exercises in inferring a rule (acre)
        domain: logic
        tags: [single-turn, reasoning, generated, induction]
        options: {generator: acre}
      advanced_geometry:
        description: Generated geometry problems (advanced geometry)
        domain: math
        tags: [single-turn, reasoning, generated, geometry]
        options: {generator: advanced_geometry}
      aiw:
        description: Generated logic puzzles (aiw)
        domain: logic
        tags: [single-turn, reasoning, generated, logic]
        options: {generator: aiw}
      arc_1d:
        description: Generated grid puzzles with a rule to discover (arc 1d)
        domain: logic
        tags: [single-turn, reasoning, generated, arc]
        options: {generator: arc_1d}
      arc_agi:
        description: Generated grid puzzles with a rule to discover (arc agi)
        domain: logic
        tags: [single-turn, reasoning, generated, arc]
        options: {generator: arc_agi}
      base_conversion:
        description: Generated exercises in following an algorithm (base conversion)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: base_conversion}
      basic_arithmetic:
        description: Generated arithmetic problems (basic arithmetic)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: basic_arithmetic}
      bf:
        description: Generated exercises in tracing a program (bf)
        domain: coding
        tags: [single-turn, reasoning, generated, code]
        options: {generator: bf}
      binary_alternation:
        description: Generated exercises in following an algorithm (binary alternation)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: binary_alternation}
      binary_matrix:
        description: Generated exercises in following an algorithm (binary matrix)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: binary_matrix}
      bitwise_arithmetic:
        description: Generated arithmetic problems (bitwise arithmetic)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: bitwise_arithmetic}
      boxnet:
        description: Generated puzzles and games (boxnet)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: boxnet}
      caesar_cipher:
        description: Generated exercises in following an algorithm (caesar cipher)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: caesar_cipher}
      calendar_arithmetic:
        description: Generated arithmetic problems (calendar arithmetic)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: calendar_arithmetic}
      chain_sum:
        description: Generated arithmetic problems (chain sum)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: chain_sum}
      circuit_logic:
        description: Generated logic puzzles (circuit logic)
        domain: logic
        tags: [single-turn, reasoning, generated, logic]
        options: {generator: circuit_logic}
      codeio:
        description: Generated exercises in tracing a program (codeio)
        domain: coding
        tags: [single-turn, reasoning, generated, code]
        options: {generator: codeio}
      coin_flip:
        description: Generated probability problems (coin flip)
        domain: math
        tags: [single-turn, reasoning, generated, probability]
        options: {generator: coin_flip}
      color_cube_rotation:
        description: Generated pattern and perception puzzles (color cube rotation)
        domain: logic
        tags: [single-turn, reasoning, generated, cognition]
        options: {generator: color_cube_rotation}
      complex_arithmetic:
        description: Generated algebra problems (complex arithmetic)
        domain: math
        tags: [single-turn, reasoning, generated, algebra]
        options: {generator: complex_arithmetic}
      count_bits:
        description: Generated arithmetic problems (count bits)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: count_bits}
      count_primes:
        description: Generated exercises in following an algorithm (count primes)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: count_primes}
      countdown:
        description: Generated puzzles and games (countdown)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: countdown}
      course_schedule:
        description: Generated graph problems (course schedule)
        domain: logic
        tags: [single-turn, reasoning, generated, graphs]
        options: {generator: course_schedule}
      cryptarithm:
        description: Generated exercises in following an algorithm (cryptarithm)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: cryptarithm}
      decimal_arithmetic:
        description: Generated arithmetic problems (decimal arithmetic)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: decimal_arithmetic}
      decimal_chain_sum:
        description: Generated arithmetic problems (decimal chain sum)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: decimal_chain_sum}
      dice:
        description: Generated arithmetic problems (dice)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: dice}
      emoji_mystery:
        description: Generated puzzles and games (emoji mystery)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: emoji_mystery}
      family_relationships:
        description: Generated graph problems (family relationships)
        domain: logic
        tags: [single-turn, reasoning, generated, graphs]
        options: {generator: family_relationships}
      figlet_font:
        description: Generated pattern and perception puzzles (figlet font)
        domain: logic
        tags: [single-turn, reasoning, generated, cognition]
        options: {generator: figlet_font}
      fraction_simplification:
        description: Generated arithmetic problems (fraction simplification)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: fraction_simplification}
      futoshiki:
        description: Generated puzzles and games (futoshiki)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: futoshiki}
      game_of_life:
        description: Generated exercises in following an algorithm (game of life)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: game_of_life}
      game_of_life_halting:
        description: Generated exercises in following an algorithm (game of life halting)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: game_of_life_halting}
      gcd:
        description: Generated arithmetic problems (gcd)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: gcd}
      graph_color:
        description: Generated exercises in following an algorithm (graph color)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: graph_color}
      group_anagrams:
        description: Generated exercises in following an algorithm (group anagrams)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: group_anagrams}
      gsm_symbolic:
        description: Generated arithmetic problems (gsm symbolic)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: gsm_symbolic}
      intermediate_integration:
        description: Generated algebra problems (intermediate integration)
        domain: math
        tags: [single-turn, reasoning, generated, algebra]
        options: {generator: intermediate_integration}
      isomorphic_strings:
        description: Generated exercises in following an algorithm (isomorphic strings)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: isomorphic_strings}
      jugs:
        description: Generated exercises in following an algorithm (jugs)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: jugs}
      kakurasu:
        description: Generated puzzles and games (kakurasu)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: kakurasu}
      knight_swap:
        description: Generated puzzles and games (knight swap)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: knight_swap}
      knights_knaves:
        description: Generated logic puzzles (knights knaves)
        domain: logic
        tags: [single-turn, reasoning, generated, logic]
        options: {generator: knights_knaves}
      largest_island:
        description: Generated graph problems (largest island)
        domain: logic
        tags: [single-turn, reasoning, generated, graphs]
        options: {generator: largest_island}
      lcm:
        description: Generated arithmetic problems (lcm)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: lcm}
      leg_counting:
        description: Generated arithmetic problems (leg counting)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: leg_counting}
      letter_counting:
        description: Generated exercises in following an algorithm (letter counting)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: letter_counting}
      letter_jumble:
        description: Generated exercises in following an algorithm (letter jumble)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: letter_jumble}
      list_functions:
        description: Generated exercises in inferring a rule (list functions)
        domain: logic
        tags: [single-turn, reasoning, generated, induction]
        options: {generator: list_functions}
      mahjong_puzzle:
        description: Generated puzzles and games (mahjong puzzle)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: mahjong_puzzle}
      manipulate_matrix:
        description: Generated exercises in following an algorithm (manipulate matrix)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: manipulate_matrix}
      maze:
        description: Generated puzzles and games (maze)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: maze}
      mini_sudoku:
        description: Generated puzzles and games (mini sudoku)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: mini_sudoku}
      modulo_grid:
        description: Generated pattern and perception puzzles (modulo grid)
        domain: logic
        tags: [single-turn, reasoning, generated, cognition]
        options: {generator: modulo_grid}
      n_queens:
        description: Generated puzzles and games (n queens)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: n_queens}
      needle_haystack:
        description: Generated pattern and perception puzzles (needle haystack)
        domain: logic
        tags: [single-turn, reasoning, generated, cognition]
        options: {generator: needle_haystack}
      number_filtering:
        description: Generated exercises in following an algorithm (number filtering)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: number_filtering}
      number_format:
        description: Generated arithmetic problems (number format)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: number_format}
      number_sequence:
        description: Generated pattern and perception puzzles (number sequence)
        domain: logic
        tags: [single-turn, reasoning, generated, cognition]
        options: {generator: number_sequence}
      number_sorting:
        description: Generated exercises in following an algorithm (number sorting)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: number_sorting}
      palindrome_generation:
        description: Generated exercises in following an algorithm (palindrome generation)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: palindrome_generation}
      palindrome_partitioning:
        description: Generated exercises in following an algorithm (palindrome partitioning)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: palindrome_partitioning}
      path_star:
        description: Generated graph problems (path star)
        domain: logic
        tags: [single-turn, reasoning, generated, graphs]
        options: {generator: path_star}
      polynomial_equations:
        description: Generated algebra problems (polynomial equations)
        domain: math
        tags: [single-turn, reasoning, generated, algebra]
        options: {generator: polynomial_equations}
      polynomial_multiplication:
        description: Generated algebra problems (polynomial multiplication)
        domain: math
        tags: [single-turn, reasoning, generated, algebra]
        options: {generator: polynomial_multiplication}
      pool_matrix:
        description: Generated exercises in following an algorithm (pool matrix)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: pool_matrix}
      power_function:
        description: Generated arithmetic problems (power function)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: power_function}
      prime_factorization:
        description: Generated arithmetic problems (prime factorization)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: prime_factorization}
      products:
        description: Generated arithmetic problems (products)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: products}
      puzzle24:
        description: Generated puzzles and games (puzzle24)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: puzzle24}
      quantum_lock:
        description: Generated graph problems (quantum lock)
        domain: logic
        tags: [single-turn, reasoning, generated, graphs]
        options: {generator: quantum_lock}
      ransom_note:
        description: Generated exercises in following an algorithm (ransom note)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: ransom_note}
      rearc:
        description: Generated grid puzzles with a rule to discover (rearc)
        domain: logic
        tags: [single-turn, reasoning, generated, arc]
        options: {generator: rearc}
      rectangle_count:
        description: Generated pattern and perception puzzles (rectangle count)
        domain: logic
        tags: [single-turn, reasoning, generated, cognition]
        options: {generator: rectangle_count}
      rotate_matrix:
        description: Generated exercises in following an algorithm (rotate matrix)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: rotate_matrix}
      rotten_oranges:
        description: Generated exercises in following an algorithm (rotten oranges)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: rotten_oranges}
      rubiks_cube:
        description: Generated pattern and perception puzzles (rubiks cube)
        domain: logic
        tags: [single-turn, reasoning, generated, cognition]
        options: {generator: rubiks_cube}
      rush_hour:
        description: Generated puzzles and games (rush hour)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: rush_hour}
      self_reference:
        description: Generated logic puzzles (self reference)
        domain: logic
        tags: [single-turn, reasoning, generated, logic]
        options: {generator: self_reference}
      sentence_reordering:
        description: Generated exercises in following an algorithm (sentence reordering)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: sentence_reordering}
      shortest_path:
        description: Generated graph problems (shortest path)
        domain: logic
        tags: [single-turn, reasoning, generated, graphs]
        options: {generator: shortest_path}
      simple_equations:
        description: Generated algebra problems (simple equations)
        domain: math
        tags: [single-turn, reasoning, generated, algebra]
        options: {generator: simple_equations}
      simple_geometry:
        description: Generated geometry problems (simple geometry)
        domain: math
        tags: [single-turn, reasoning, generated, geometry]
        options: {generator: simple_geometry}
      simple_integration:
        description: Generated algebra problems (simple integration)
        domain: math
        tags: [single-turn, reasoning, generated, algebra]
        options: {generator: simple_integration}
      sokoban:
        description: Generated puzzles and games (sokoban)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: sokoban}
      spell_backward:
        description: Generated exercises in following an algorithm (spell backward)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: spell_backward}
      spiral_matrix:
        description: Generated exercises in following an algorithm (spiral matrix)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: spiral_matrix}
      string_insertion:
        description: Generated exercises in following an algorithm (string insertion)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: string_insertion}
      string_manipulation:
        description: Generated exercises in following an algorithm (string manipulation)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: string_manipulation}
      string_splitting:
        description: Generated exercises in following an algorithm (string splitting)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: string_splitting}
      string_synthesis:
        description: Generated exercises in following an algorithm (string synthesis)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: string_synthesis}
      sudoku:
        description: Generated puzzles and games (sudoku)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: sudoku}
      survo:
        description: Generated puzzles and games (survo)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: survo}
      syllogism:
        description: Generated logic puzzles (syllogism)
        domain: logic
        tags: [single-turn, reasoning, generated, logic]
        options: {generator: syllogism}
      time_intervals:
        description: Generated arithmetic problems (time intervals)
        domain: math
        tags: [single-turn, reasoning, generated, arithmetic]
        options: {generator: time_intervals}
      tower_of_hanoi:
        description: Generated puzzles and games (tower of hanoi)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: tower_of_hanoi}
      tsumego:
        description: Generated puzzles and games (tsumego)
        domain: games
        tags: [single-turn, reasoning, generated, games]
        options: {generator: tsumego}
      word_ladder:
        description: Generated exercises in following an algorithm (word ladder)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: word_ladder}
      word_sequence_reversal:
        description: Generated exercises in following an algorithm (word sequence reversal)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: word_sequence_reversal}
      word_sorting:
        description: Generated exercises in following an algorithm (word sorting)
        domain: logic
        tags: [single-turn, reasoning, generated, algorithmic]
        options: {generator: word_sorting}
      zebra_puzzles:
        description: Generated logic puzzles (zebra puzzles)
        domain: logic
        tags: [single-turn, reasoning, generated, logic]
        options: {generator: zebra_puzzles}
