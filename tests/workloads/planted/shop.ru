# A Rack application with one wasteful handler among others. Puma itself takes 64 KiB to read each request.

Row = Struct.new(:id, :price)

def list_orders
  total = 0
  20_000.times { |id| total += Row.new(id, id * 3).price } # the culprit
  "#{total}\n"
end

def show_status
  "#{RubyVM::YJIT.enabled? ? 'compiled' : 'interpreted'}\n"
end

run(lambda do |request|
  body = request["PATH_INFO"] == "/orders" ? list_orders : show_status
  [200, { "content-type" => "text/plain" }, [body]]
end)
