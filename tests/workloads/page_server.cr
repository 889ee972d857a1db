# A web server that builds each page by appending to a string, and so collects hundreds of times a
# second. It prints the port that it listens on.
require "http/server"

record Product, id : Int32, name : String, price : Float64

PRODUCTS = (1..100_000).map { |id| Product.new(id, "product-#{id}", id * 0.5) }

def render(products)
  page = ""
  products.each do |product|
    page += "<tr><td>#{product.id}</td><td>#{product.name}</td><td>#{product.price}</td></tr>\n"
  end
  page
end

server = HTTP::Server.new do |context|
  context.response.content_type = "text/html"
  context.response.print render(PRODUCTS[0, 300])
end
puts server.bind_unused_port("127.0.0.1").port
STDOUT.flush
server.listen
