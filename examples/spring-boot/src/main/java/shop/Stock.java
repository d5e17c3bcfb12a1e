package shop;

import org.springframework.cloud.openfeign.FeignClient;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import resilience.spring.Guarded;

@FeignClient(name = "stock", url = "${stock.url}")
@Guarded(value = "stock", fallbackClass = NoStock.class)
public interface Stock {
    @GetMapping("/stock/{item}")
    String level(@PathVariable String item);
}
