# Keeps objects in a constant, a global, a class variable and a module's own variable, amid garbage.
#
# The input "count" prints what the runtime itself counts, "litter" leaves uncollected garbage, and
# "churn" goes on making sessions and garbage for good. So does "compact", which also moves them.

module Shop
  Item = Struct.new(:sku, :price)
  Event = Struct.new(:before, :detail)
  SESSIONS = {}

  class Session
    def initialize
      @cart = Array.new(5) { |number| Item.new("secret-sku-#{number}", number) }
      @notes = { seen: 1 }
      # It leads to every other holder.
      @shop = Shop
    end
  end

  class Catalog
    @@prices = Array.new(2000) { "p" * 1000 }
  end

  @backlog = Array.new(1000) { "b" * 1000 }

  def self.remember
    SESSIONS["secret-#{SESSIONS.size}"] = Session.new
    $latest = Event.new($latest, "e" * 200)
  end

  def self.render
    Array.new(200) { |row| { row: [row] * 4 }.inspect }.join
  end
end

def count
  GC.start
  blocks = Hash.new(0).compare_by_identity
  ObjectSpace.each_object(Object) { |object| blocks[object.class] += 1 }
  pairs = blocks.map { |type, number| %("#{type.name}": #{number}) }
  puts %({"sessions": #{Shop::SESSIONS.size}, "blocks": {#{pairs.join(', ')}}})
end

$stdout.sync = true
Integer(ARGV[0]).times { Shop.remember }
puts "ready"
while (line = $stdin.gets&.chomp)
  case line
  when "count" then count
  when "litter"
    GC.disable
    50_000.times { Shop::Session.new }
    puts %({"litter": 50000})
  else
    puts %({"sessions": #{Shop::SESSIONS.size}})
    loop do
      Shop.remember
      Shop.render
      GC.compact if line == "compact"
    end
  end
end
