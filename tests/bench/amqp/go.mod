module verdict/bench/amqp

go 1.22
