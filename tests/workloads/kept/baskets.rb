# A shop whose `fill_basket` keeps a little, while `list_offers` makes far more garbage of the same kinds.
#
# The argument is a mode of tests/versions/kept.rs. Each line of output has the bytes kept so far.

MODE = ARGV.fetch(0)
TWINS = MODE == 'twins'
KEPT = 60
OFFERS = 400
SLOT_BYTES = 40
MOST_BASKETS = { 'steady' => 50, 'cache' => 2000 }[MODE]
BASKETS = []

Item = Struct.new(:label)

def fill_basket
  Array.new(KEPT) { |number| Item.new(TWINS ? nil : number.to_s) } # the keeper
end

def list_offers
  Array.new(OFFERS) { |number| Item.new(TWINS ? nil : number.to_s) }.size
end

$stdout.sync = true
puts 'ready'
loop do
  50.times do
    BASKETS << fill_basket
    BASKETS.shift if MOST_BASKETS && BASKETS.size > MOST_BASKETS
    list_offers
    sleep 0.001
  end
  objects = BASKETS.size * KEPT * (TWINS ? 1 : 2)
  puts %({"kept": #{objects * SLOT_BYTES}, "full": #{BASKETS.size == MOST_BASKETS}})
end
