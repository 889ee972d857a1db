# Ruby methods that allocate through JRuby's Java classes, until the program is ended.
class Orders
  def []=(_key, size)
    @last = "x" * size
  end

  def fill!
    100.times { |number| self[number] = 4096 }
  end
end

orders = Orders.new
puts "ready"
$stdout.flush
loop { orders.fill! }
